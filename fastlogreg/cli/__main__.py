from fastlogreg.cli import main

main(prog_name="fastlogreg")
