from inferbus.cli.main import main

main(prog_name="inferbus")
