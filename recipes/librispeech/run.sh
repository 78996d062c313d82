#!/usr/bin/env bash
# LibriSpeech, from the corpus to a WER table and an ONNX export. Every stage can be run again.
set -euo pipefail

usage() {
  cat <<'EOF'
usage: run.sh CORPUS WORK [OPTIONS] [KEY=VALUE...]

  CORPUS             a folder that holds LibriSpeech's splits, or LibriSpeech/ itself
  WORK               receives data/, and run/, results/ and export/ under the experiment's name
  KEY=VALUE          settings for `asr train`, such as trainer.devices=8

  --experiment NAME  default: the RNN-T preset for the most training data in CORPUS
  --download SPLITS  fetch these comma-separated splits from OpenSLR first, and LibriSpeech's LM unless there is one
  --lm FILE          an ARPA file to decode with; default: 3-gram.arpa.gz or 3-gram.pruned.1e-7.arpa.gz in CORPUS
  --stage N          start at stage N: 1 prepare, 2 train, 3 decode, 4 export, 5 print the table
  --stop-stage N     stop after stage N
EOF
}

stage=1 stop_stage=5 experiment="" lm="" folders=() overrides=() download=()
while (($#)); do
  case $1 in
    -h | --help) usage && exit 0 ;;
    --stage) stage=${2:?--stage needs a number} && shift ;;
    --stop-stage) stop_stage=${2:?--stop-stage needs a number} && shift ;;
    --experiment) experiment=${2:?--experiment needs a name} && shift ;;
    --lm) lm=${2:?--lm needs a file} && shift ;;
    --download) download=(--download "${2:?--download needs splits}") && shift ;;
    -*) echo "run.sh: unknown option $1" >&2 && exit 2 ;;
    experiment=*) experiment=${1#*=} ;;
    *) if ((${#folders[@]} < 2)); then folders+=("$1"); else overrides+=("$1"); fi ;;
  esac
  shift
done
if ((${#folders[@]} < 2)); then usage >&2 && exit 2; fi
corpus=${folders[0]} work=${folders[1]} data=${folders[1]}/data

# `make install` puts the command in the checkout's .venv; one that is already on the PATH comes first.
PATH=$PATH:$(cd "$(dirname "$0")/../.." && pwd)/.venv/bin

begins() { ((stage <= $1 && $1 <= stop_stage)) && echo "== stage $1: $2" >&2; }
has() { [[ -f $data/$1.cuts.jsonl.gz ]]; }

if [[ -n $lm && ! -f $lm ]]; then echo "run.sh: the LM $lm is not a file" >&2 && exit 2; fi
for name in 3-gram.arpa.gz 3-gram.pruned.1e-7.arpa.gz; do
  if [[ -z $lm && -f $corpus/$name ]]; then lm=$corpus/$name; fi
done

if begins 1 prepare; then
  asr prepare librispeech "$corpus" "$data" ${download[@]+"${download[@]}"}
  if [[ -z $lm ]] && ((${#download[@]})); then
    lm=$corpus/3-gram.arpa.gz
    if ! curl --fail --location --continue-at - --output "$lm.partial" https://www.openslr.org/resources/11/3-gram.arpa.gz; then
      echo "run.sh: cannot download $lm from OpenSLR; run this again to continue, or give --lm FILE" >&2 && exit 1
    fi
    mv "$lm.partial" "$lm"
  fi
fi

if [[ -z $experiment ]]; then
  experiment=mini_librispeech_rnnt
  if has train-clean-100; then experiment=librispeech_100_rnnt; fi
  if has train-clean-100 && has train-clean-360 && has train-other-500; then experiment=librispeech_960_rnnt; fi
fi
out=$work/$experiment

if begins 2 "train $experiment"; then
  asr train "experiment=$experiment" "data.dir=$data" "run.dir=$out/run" ${overrides[@]+"${overrides[@]}"}
fi

if begins 3 decode; then
  table=""
  decode() {
    local decoder=$1 rows
    shift
    rows=$(asr decode "$out/run/model" "$data" --splits test-clean,test-other --out "$out/results/$decoder" "decoder=$decoder" "$@")
    table+="$experiment, $decoder"$'\n\n'"$rows"$'\n\n'
  }
  decode greedy
  decode modified_beam
  if [[ -n $lm ]]; then
    decode lm_beam "decoder.lm=$lm" --tune dev-clean --tune-size 500
  else
    echo "run.sh: no LM to decode with; give --lm FILE, or --download to fetch LibriSpeech's" >&2
  fi
  printf %s "$table" >"$out/results/table.md"
fi

if begins 4 export; then
  asr export "$out/run/model" "$out/export"
fi

if begins 5 results; then
  cat "$out/results/table.md"
fi
