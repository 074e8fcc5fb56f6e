# The Penn sample has only 555 short sentences, and copies of them would add no new yields.
run:
  model: {kind: ccm}
  data:
    train: ${PCFG_DATA}/ud_en_ewt/*.conllu
    cleaning: {remove_punctuation: true, max_length: 10, tag_column: xpos}
  training: {epochs: 8}
sizes: [555, 1755, 5550]
timed: 7
models:
  CCM: {}
  log-linear CCM (Adam): {model.kind: loglinear_ccm, model.split_epochs: 1, optimizer.kind: adam, training.batch_size: 1000}
  DMV: {model.kind: dmv, optimizer.smoothing: 0.1}
  DMV+CCM: {model.kind: dmv_ccm, optimizer.smoothing: 0.1}
  trigram HMM, fixed dictionary:
    {model.kind: hmm, model.tagged_sentences: 0, model.dictionary: "${PCFG_DATA}/ud_en_ewt/*.conllu"}
  trigram HMM, dictionary of the sample: {model.kind: hmm}  # More text gives each word more tags.
  PCFG, 10 + 20 symbols: {model.kind: pcfg, model.input: tags, model.nonterminals: 10, model.preterminals: 20}
