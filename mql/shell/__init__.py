"""The command line and the REPL. Only these print."""
