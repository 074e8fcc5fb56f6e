# Brackets from raw text, with no tree at all but with a pretrained encoder. Several grammars are induced, a CRF over
# the frozen encoder learns their average, and two more learn each from the last. It needs the extra transformers.
#   pcfg train distilled data.unlabelled=text.txt data.dev=null data.test=null
extends: encoder_crf
model:
  binary: true
  width: 64
  dropout: 0.6 # The less the student can copy, the more of its teachers' mistakes it leaves.
  word_dropout: 0.2
optimizer: {weight_decay: 0}
teacher: # Each has a seed of its own. Grammars of other kinds are weaker here, and their votes did not help.
  - {extends: neural}
  - {extends: neural}
  - {extends: neural}
data:
  train: null
  unlabelled:
    - ${PCFG_DATA}/treebank/combined/wsj_{0001..0159}.mrg
    - ${PCFG_DATA}/ud_en_ewt
  cleaning: {remove_punctuation: true, lowercase: true, normalize_numbers: true}
  train_min_length: 2
  train_max_length: 40
training:
  learn_from: []
  rounds: 3
  epochs: 1
evaluation:
  protocol: kim2019
  decoder: mbr
output: runs/distilled
