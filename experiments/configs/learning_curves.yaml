run:  # Smaller than few_trees, since it runs 54 times.
  extends: few_trees
  data:
    train: ${PCFG_DATA}/treebank/combined/wsj_{0001..0159}.mrg
    substitutes: 0
  training: {max_steps: 300}
no_trees:
  extends: distilled
  teacher: [{extends: neural}]
  training: {rounds: 1}
sizes:
  0: {}
  10: {}
  50: {}
  200: {}
  1000: {training.max_steps: 500}
  all: {training.max_steps: 1000}
most_text: 4000  # The raw text is the training sentences whose trees were not drawn, up to so many.
seeds: [0, 1, 2]
corpora:
  Penn: {}
  Keyaki:
    model.encoder: google-bert/bert-base-multilingual-cased
    data.train: ${PCFG_DATA}/keyaki/trees
    data.test: null
    data.split: {dev: 400, test: 1000}
