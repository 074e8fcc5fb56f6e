# A tree CRF over a frozen BERT, sized for two cores. It needs the extra transformers.
extends: tree_crf
model:
  encoder: google-bert/bert-base-cased
  width: 192
  layers: 1
  dropout: 0.3
optimizer: {lr: 0.003}
data:
  train_max_length: 60
output: runs/encoder_crf
