# Lightning's own names.
accelerator: auto
devices: 1
num_nodes: 1
strategy: auto
precision: null # bf16-mixed where the device has it, otherwise 32-true
max_epochs: 40
max_steps: -1
max_time: null # DD:HH:MM:SS for this launch, which then saves and stops
accumulate_grad_batches: 1 # with data.step_seconds, at least this; the rest follows from the batch size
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
logger: null # one of Lightning's, or a list, beside metrics.csv and TensorBoard: {_target_: lightning.pytorch.loggers.WandbLogger}
callbacks: null # likewise
plugins: null
benchmark: null
sync_batchnorm: null
