"""What follows each command's name in the examples of its --help."""

_ID = "6778f0c2a1b2c3d4e5f60718"

EXAMPLES = {
    "init": ("", "my-project"),
    "dev": ("", "--app shop.jobs:app --port 9000"),
    "now": (
        """send-welcome '{"user_id": "u1"}' --priority high""",
        "send-welcome @user.json --retry 5 --unique u1",
    ),
    "schedule": (
        """"in 20 minutes" send-welcome '{"user_id": "u1"}'""",
        '"tomorrow at 9am" backup --timezone Europe/Berlin',
    ),
    "every": (
        '"0 3 * * *" backup --timezone Europe/Berlin --skip-days sat,sun',
        """"monday at 9am" digest '{"user_id": "u1"}' --key u1""",
    ),
    "list": (
        "--state failed",
        """send-welcome --data '{"user_id": "u1"}'""",
        "--recurring --all --json",
    ),
    "shard": ("", "--place crawl=shard2"),
    "show": (_ID, "digest --key u1"),
    "stats": ("--unfinished --json",),
    "workers": ("--json",),
    "check": ("--app jobs:app",),
    "next": ('"30 2 * * *" --timezone Europe/Berlin',),
    "cancel": (_ID, """--name send-welcome --data '{"user_id": "u1"}'"""),
    "retry": (_ID, "--name send-welcome --state failed"),
    "trigger": ("backup", "digest --key u1"),
    "disable": (_ID, "digest --key u1"),
    "enable": (_ID, "digest --key u1"),
    "remove": (_ID, "--name send-welcome --state failed,cancelled --yes"),
    "reschedule": (f'"in 2 hours" {_ID}', "now --name send-welcome --state queued"),
    "pause": ("send-welcome digest",),
    "resume": ("send-welcome digest",),
}
