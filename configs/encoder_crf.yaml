# A tree CRF over a frozen BERT, sized for two cores. It needs the extra transformers.
extends: tree_crf
model:
  encoder: google-bert/bert-base-cased
  width: 192
  layers: 1
  dropout: 0.25
  word_dropout: 0.1
optimizer: {kind: adamw, lr: 0.002, betas: [0.9, 0.99], weight_decay: 0.1}
data:
  train_max_length: 60
training:
  epochs: 12
  batch_size: 16
output: runs/encoder_crf
