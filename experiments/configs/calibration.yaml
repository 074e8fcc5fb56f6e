runs:  # Train them first, as docs/results.md says.
  markov: runs/markov
  encoder_crf: runs/encoder_crf
  encoder_crf on CRAFT: runs/encoder_craft
corpora:
  Penn dev: ${PCFG_DATA}/treebank/combined/wsj_{0160..0179}.mrg
  CRAFT dev: ${PCFG_DATA}/craft/dev
max_length: 60
most_sentences: 500  # evenly spaced
