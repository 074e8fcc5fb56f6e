# The textbook estimate: a rule's count over its parent's, for words too. Nothing is smoothed, so a sentence with an
# unseen word has no parse.
extends: mle
model:
  kind: treebank
  word_classes: false
  word_prior: 0
  refinement_prior: 0
data:  # Most held-out sentences of a real treebank have an unseen word.
  dev: null
  test: null
output: runs/counts
