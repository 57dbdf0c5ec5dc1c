from sidewatch.cli import main

main()
