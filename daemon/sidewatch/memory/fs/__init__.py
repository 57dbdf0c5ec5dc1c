"""What the kernel tells: folders, scans, inotify, fanotify, processes."""
