model:
  kind: neural
  nonterminals: 16
  preterminals: 32
  width: 64
  vocab_size: 3000
  init: distributional
  ending_bias: 0.5
optimizer: {kind: adam, lr: 0.005, betas: [0.75, 0.999], fused: true}
data:
  train:
    - ${PCFG_DATA}/treebank/combined/wsj_{0001..0159}.mrg
    - ${PCFG_DATA}/ud_en_ewt
  dev: ${PCFG_DATA}/treebank/combined/wsj_{0160..0179}.mrg
  test: ${PCFG_DATA}/treebank/combined/wsj_{0180..0199}.mrg
  cleaning: {remove_punctuation: true, lowercase: true, normalize_numbers: true}
  train_min_length: 2
  train_max_length: 30
training:
  epochs: 6
  batch_size: 64
  batch_cells: 30000
  clip: 3
  lr_decay: linear
evaluation:
  protocol: kim2019
output: runs/neural
seed: 0
device: cpu
