"""Flying one vehicle of anyone's running simulator, safely."""
