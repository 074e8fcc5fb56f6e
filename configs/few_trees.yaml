# A parser from a few trees and much raw text, over a frozen BERT. A first round learns from the trees alone, and
# teaches the next on the text. It needs no dev trees, and the extra transformers.
#   pcfg train few_trees data.train=fifty.mrg data.unlabelled=text.txt data.dev=null data.test=null
extends: encoder_crf
model:
  width: 128
  layers: 1
  dropout: 0.4
  word_dropout: 0.1
optimizer: {lr: 0.003}
data:
  train:
    path: ${PCFG_DATA}/treebank/combined/wsj_{0001..0159}.mrg
    sample: 50
  unlabelled: ${PCFG_DATA}/treebank/combined/wsj_{0001..0159}.mrg
training:
  epochs: 1000
  max_steps: 400
  batch_size: 16
output: runs/few_trees
