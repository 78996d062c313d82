#!/usr/bin/env bash
# Stateless TDT and RNN-T models on Parakeet's frozen encoder, trained on train-clean-5. It can be run again.
set -euo pipefail

if (($# < 2)); then
  echo "usage: parakeet.sh DATA WORK [KEY=VALUE...]    DATA is from \`asr prepare librispeech\`" >&2 && exit 2
fi
data=$1 work=$2 overrides=("${@:3}") source=${SOURCE:-nvidia/parakeet-tdt-0.6b-v3} cache=${CACHE:-$2/cache}
PATH=$PATH:$(cd "$(dirname "$0")/../.." && pwd)/.venv/bin

train() {
  asr train data=mini_librispeech "data.dir=$data" "run.dir=$work/$1" "finetune.from=$2" "finetune.cache=$cache" \
    'data.speeds=[1.0]' data.batch_seconds=50 loss.ctc_weight=0 trainer.max_epochs=1 trainer.limit_val_batches=8 \
    checkpoint.keep_last=1 "${@:3}" ${overrides[@]+"${overrides[@]}"}
}

# Parakeet has no trivial joiner, so one learns to align first. Until it does, its bands would mislead the joint.
train bands "$source" model/predictor=stateless model.predictor.dim=640 loss=pruned_tdt loss.band=2 \
  'finetune.freeze=[encoder,predictor,joint]' 'data.dev=[]'

# Five hours lack many of Parakeet's pieces, which would be unlearnt if their rows could move.
frozen='finetune.freeze=[encoder,predictor.embedding,joint.output.weight,trivial.encoder_projection]'
train tdt "$work/bands" loss=pruned_tdt "$frozen" optim.lr=3e-4
train rnnt "$work/tdt" loss=pruned_rnnt "$frozen" optim.lr=3e-4
