# Lightning's own names. Add any other with +trainer.NAME=VALUE.
accelerator: auto
devices: 1
num_nodes: 1
strategy: auto
precision: null # bf16-mixed where the device has it, otherwise 32-true
max_epochs: 40
max_steps: -1
max_time: null # DD:HH:MM:SS for this launch, which then saves and stops
accumulate_grad_batches: 1
gradient_clip_val: 5.0
check_val_every_n_epoch: 1
val_check_interval: null # steps, or a share of an epoch
limit_train_batches: null
limit_val_batches: null # a share of the dev set, or batches of 32 utterances, spread evenly over it; 0 turns dev WER off
log_every_n_steps: 50
enable_progress_bar: true
deterministic: null
detect_anomaly: false
profiler: null
