from synthvote.cli import main

main()
