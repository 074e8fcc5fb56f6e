grammar: null  # A grammar file or a run folder; by default the demo's grammar of English.
seed: 0
network: {width: 64, heads: 4, layers: 2}
training: {steps: 2000, batch_size: 64, learning_rate: 3.0e-3}
positions: 32  # The network sees, and is scored on, at most this many positions of each sentence.
test_sentences: 1000
evaluations: 12
