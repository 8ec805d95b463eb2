"""A welcome mail at registration, and a reminder for those who have not confirmed."""

import logging
import smtplib
import ssl
from datetime import datetime, timedelta
from email.headerregistry import Address
from email.message import EmailMessage
from email.utils import formatdate, parseaddr

from bson import ObjectId
from pymongo.client_session import ClientSession

from jobs import app
from jobs.resources import database, settings
from scheduler import Job

log = logging.getLogger(__name__)


def register(email: str, name: str) -> ObjectId:
    """What a sign-up view calls. It does not wait for the mail server."""
    try:
        Address(name, addr_spec=email.strip())
    except Exception as error:  # the parser raises several unrelated types
        raise ValueError(f"Cannot mail {name!r} at {email!r}. Type name@example.com.") from error
    db, user_id = database(), ObjectId()

    def store(session: ClientSession | None, welcome_at: datetime) -> Job:
        send_reminder.options(session=session).sync.schedule(settings.remind_after, user_id)
        welcome = send_welcome.options(session=session).sync.schedule(welcome_at, user_id)
        user = {"_id": user_id, "email": email.strip(), "name": name}
        db.example_users.insert_one(user, session=session)
        return welcome

    server = db.command("hello")
    if "setName" in server or server.get("msg") == "isdbgrid":
        with db.client.start_session() as session:
            session.with_transaction(lambda session: store(session, app.clock.now()))
    else:
        # A standalone server has no transactions. Jobs without their user do nothing, so they go
        # first, and the welcome is held back until the user is there. A crash only delays it.
        welcome = store(None, app.clock.now() + timedelta(minutes=5))
        app.sync.reschedule(app.clock.now(), id=welcome.id)
    return user_id


@app.job("send-welcome", priority="high", retry=8)
def send_welcome(user_id: ObjectId) -> str:
    return _ask_to_confirm(user_id, "welcome", "Welcome")


@app.job("send-reminder", retry=8)
def send_reminder(user_id: ObjectId) -> str:
    return _ask_to_confirm(user_id, "reminder", "Your account is waiting")


def _ask_to_confirm(user_id: ObjectId, kind: str, subject: str) -> str:
    if settings.smtp_host is None:
        log.warning("The %s mail was not sent: set JOBS_SMTP_HOST", kind)
        return "no mail server"
    db = database()
    # Read when the job runs: since it was scheduled, the user may have confirmed or left.
    user = db.example_users.find_one({"_id": user_id})
    if user is None or user.get("confirmed") or kind in user.get("mailed", []):
        return "not needed"
    mail = EmailMessage()
    mail["From"] = settings.mail_from
    mail["To"] = Address(user["name"], addr_spec=user["email"])
    mail["Subject"] = subject
    mail["Date"] = formatdate()
    # A crash right after sending repeats the mail. With one id, mailboxes can drop the copy.
    domain = parseaddr(settings.mail_from)[1].rpartition("@")[2]
    mail["Message-ID"] = f"<{kind}.{user_id}@{domain}>"
    mail.set_content(f"Hello {user['name']},\n\nPlease sign in to confirm your address.\n")
    _send(settings.smtp_host, mail)
    db.example_users.update_one({"_id": user_id}, {"$addToSet": {"mailed": kind}})
    return "sent"


def _send(host: str, mail: EmailMessage) -> None:
    with smtplib.SMTP(host, settings.smtp_port, timeout=30) as smtp:
        if settings.smtp_starttls:
            smtp.starttls(context=ssl.create_default_context())
        if settings.smtp_user:
            smtp.login(settings.smtp_user, settings.smtp_password.get_secret_value())
        smtp.send_message(mail)
