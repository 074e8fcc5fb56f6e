from pcfg_torch.cli import main

main()
