from explorer.cli.app import main

main()
