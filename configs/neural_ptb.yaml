# The neural PCFG at the size of Kim, Dyer and Rush 2019, on the full Penn Treebank, which you must supply.
# Link the folder that holds sections 00 to 24:  ln -s .../parsed/mrg/wsj "$PCFG_DATA/wsj"
model:
  kind: neural
  nonterminals: 30
  preterminals: 60
  width: 256
  vocab_size: 10000
optimizer: {kind: adam, lr: 0.001, betas: [0.75, 0.999], fused: true}
data:
  train: ${PCFG_DATA}/wsj/{02..21}
  dev: ${PCFG_DATA}/wsj/22
  test: ${PCFG_DATA}/wsj/23
  cleaning: {remove_punctuation: true, lowercase: true, normalize_numbers: true, min_length: 2}
  train_max_length: 40
training:
  epochs: 10
  batch_size: 4
  batch_cells: 20000
  curriculum: {start: 30, step: 1}
  clip: 3
  patience: 5
evaluation:
  protocol: kim2019
output: runs/neural_ptb
seed: 0
device: auto
