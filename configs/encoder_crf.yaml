# A tree CRF over a frozen BERT, sized for two cores. It needs the extra transformers.
extends: tree_crf
model:
  encoder: google-bert/bert-base-cased
  width: 192
  layers: 1
optimizer: {lr: 0.002, betas: [0.9, 0.99]}
data:
  train_max_length: 60
training:
  epochs: 14
  batch_size: 16
output: runs/encoder_crf
