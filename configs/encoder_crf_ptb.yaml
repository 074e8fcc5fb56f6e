# A tree CRF that fine-tunes BERT, for the full Penn Treebank on a GPU. It has not been run on either.
#   pcfg train encoder_crf_ptb data.train=train.mrg data.dev=dev.mrg data.test=test.mrg
extends: encoder_crf
model:
  fine_tune: true
  width: 400
  dropout: 0.2
optimizer:
  kind: adamw
  lr: 0.001
  betas: [0.9, 0.999]
  weight_decay: 0
  parameter_groups: [{match: encoder, lr: 5.0e-5, weight_decay: 0.01}]
data: {train: null, dev: null, test: null, train_max_length: 150}
training:
  epochs: 10
  batch_size: 32
  batch_cells: 40000
  warmup_steps: 500
  mixed_precision: bfloat16
output: runs/encoder_crf_ptb
device: cuda
