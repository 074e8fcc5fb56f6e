runs:  # First: pcfg train markov && pcfg train encoder_crf
  markov: runs/markov
  encoder_crf: runs/encoder_crf
corpora:
  Penn dev: ${PCFG_DATA}/treebank/combined/wsj_{0160..0179}.mrg
  CRAFT dev: ${PCFG_DATA}/craft/dev
max_length: 60
most_sentences: 1000  # evenly spaced
