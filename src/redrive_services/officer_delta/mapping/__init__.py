"""From the register's record of an officer to the API's."""
