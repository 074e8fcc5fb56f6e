run:  # Only its training data is used.
  extends: ccm
  data: {cleaning: {remove_punctuation: false, max_length: null}}
words: [the, of, said, company, would, million]
sequences: [DT NN, IN DT NN, JJ NNS, MD VB, TO VB, VBD DT, IN DT]
widths: [1, 2, 3]
neighbours: 5
class_counts: [10, 20, 30, 45, 60, 100]
