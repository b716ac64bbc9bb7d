"""After a failure or a crash: waiting to try again, pausing, and moving the message on."""
