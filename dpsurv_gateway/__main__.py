from dpsurv_gateway.cli import main

main()
