# A markovized treebank PCFG. Its refinements name no label or word, so they suit any treebank.
extends: mle
model:
  kind: treebank
  vertical: 2
  horizontal: 1
  binarization: right
  collapse_unary: true
  refinements: [tag_parent, base]
  split_words: 50
  fallback: true
output: runs/markov
