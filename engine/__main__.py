from evermeans.streams.cli import main

main()
