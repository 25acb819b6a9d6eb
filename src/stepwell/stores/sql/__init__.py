"""What SQLite and Postgres share: the statements, written once in the SQL that both speak."""
