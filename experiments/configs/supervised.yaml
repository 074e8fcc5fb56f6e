grid:  # scored on the Penn dev split
  run: {extends: mle, data: {test: null}}
  vertical: [1, 2, 3]
  horizontal: [0, 1, 2, null]
corpora:
  Penn: {}
  CRAFT:
    data.train: ${PCFG_DATA}/craft/train
    data.dev: ${PCFG_DATA}/craft/dev
    data.test: null
runs:
  mle: {extends: mle}
  markov: {extends: markov}
  lexicalized: {extends: lexicalized}
  latent: {extends: latent}
