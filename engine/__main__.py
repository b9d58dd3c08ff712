from evermeans.streams.cli.main import main

main()
