run:
  extends: hmm
  data:  # Each iteration is scored on `dev`. Nothing is chosen by it, so the test split stands there.
    dev: ${PCFG_DATA}/treebank/combined/wsj_{0180..0199}.mrg
    test: null
  training: {epochs: 10, evaluate_every: 1}
tagged_sentences: [0, 10, 100, 1000, 3396]
shown_iterations: [0, 1, 2, 3, 5, 10]
