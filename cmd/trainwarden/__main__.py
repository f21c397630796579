from trainwarden.cli import main

main(prog_name="trainwarden")
