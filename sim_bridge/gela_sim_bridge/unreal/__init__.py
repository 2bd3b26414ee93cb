"""Starting, watching and ending AerialVLN's Unreal scenes."""
