"""What runs beside each trial of a search, in its job. Nothing else imports it."""

import signal

# USR2 says that the program has succeeded. The others come with any other end.
SIGNALS = (signal.SIGUSR2, signal.SIGTERM, signal.SIGINT, signal.SIGHUP)
