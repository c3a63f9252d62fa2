from mql.shell.cli import main

main()
