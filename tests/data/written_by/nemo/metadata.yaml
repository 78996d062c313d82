created_datetime: 01-07-2027 13-00-31
version: 0
num_samples_per_shard: 3
is_concatenated_manifest: false
dataset_config:
  num_shards: 2
  shuffle: false
  max_duration: 30.0
  min_duration: null
  shuffle_seed: null
  sort_in_shards: false
  slice_with_offset: false
  shard_manifests: true
  keep_files_together: false
  force_codec: null
  use_lhotse: true
  use_bucketing: true
  num_buckets: 2
  bucket_duration_bins:
  - 0.35
history: []
