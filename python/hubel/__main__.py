from hubel.cli import main

main()
