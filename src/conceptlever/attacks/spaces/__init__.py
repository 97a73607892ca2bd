"""What an attacker may do to a data set's inputs. Tables have a rule for each column."""
