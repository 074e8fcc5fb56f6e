run:
  extends: em
  optimizer: {smoothing: 1.0e-6}  # Held-out sentences keep a parse.
  data:
    train: ${PCFG_DATA}/treebank/combined/wsj_{0001..0159}.mrg
    test: ${PCFG_DATA}/treebank/combined/wsj_{0160..0199}.mrg
    cleaning: {max_length: 15}
  training: {epochs: 75, restarts: 1, tolerance: 0}
variants:
  raw text: {}
  brackets: {training.learn_from: brackets}
seeds: [0, 1, 2]
every: 5
shown: [5, 25, 75]
