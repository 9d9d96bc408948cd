from acp_recovery.reference.agent.startup import start_quickly
lazy from acp_recovery.reference.agent.command import main

if __name__ == "__main__":
    start_quickly()
    main()
