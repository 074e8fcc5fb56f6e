limits: [10, 20, 30, 40]  # Every model trains on up to 40 words, and is scored up to each limit.
models:
  CCM:
    run: &plain
      extends: loglinear_ccm
      model: {kind: ccm}
      optimizer: {kind: ccm}
      training: {epochs: 100, tolerance: 1.0e-6, batch_size: null, lr_decay: null}
    seeds: [0]  # Full-batch EM draws nothing.
  CCM, smoothing 10 and 50:
    run: {<<: *plain, optimizer: {kind: ccm, constituent: 10, distituent: 50}}
    seeds: [0]
  log-linear CCM:
    run: {extends: loglinear_ccm}
    seeds: [0, 1, 2]
