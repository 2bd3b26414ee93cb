"""The built-in city: seeded towns and their renderer. It is a stand-in for Unreal's scenes, not a copy of them."""
