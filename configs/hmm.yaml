# A trigram tagger as in Merialdo 1994: counted on a few tagged sentences, then re-estimated by EM on all the
# words. As in the paper, the dictionary lists the tags of every word, those of dev and test included.
model:
  kind: hmm
  order: 2
  tagged_sentences: 100
  dictionary: ${PCFG_DATA}/treebank/combined
optimizer:
  kind: em
data:
  train: ${PCFG_DATA}/treebank/combined/wsj_{0001..0159}.mrg
  dev: ${PCFG_DATA}/treebank/combined/wsj_{0160..0179}.mrg
  test: ${PCFG_DATA}/treebank/combined/wsj_{0180..0199}.mrg
training:
  epochs: 3
output: runs/hmm
seed: 0
device: cpu
