# A parser from a few trees and much raw text, over a frozen BERT. A first round learns from the trees alone, and
# teaches the next on the text. It needs no dev trees, and the extra transformers.
#   pcfg train few_trees data.train=fifty.mrg data.unlabelled=text.txt data.dev=null data.test=null
extends: encoder_crf
model:
  width: 128
  dropout: 0.4
optimizer: {lr: 0.003, weight_decay: 0}
data:
  train:
    path: ${PCFG_DATA}/treebank/combined/wsj_{0001..0159}.mrg
    sample: 50
  unlabelled: ${PCFG_DATA}/treebank/combined/wsj_{0001..0159}.mrg
  substitutes: 1500
training:
  epochs: 1000
  max_steps: 600 # in each round, whatever the number of sentences
  distil: parses # A model learns little from its own marginals.
output: runs/few_trees
