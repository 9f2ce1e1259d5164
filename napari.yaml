name: napari-restore
display_name: Restore
categories: [Image Processing]
contributions:
  commands:
    - id: napari-restore.repeats
      title: Restore repeats
      python_name: napari_restore.plugin.widgets.dock:RestoreRepeats
    - id: napari-restore.image
      title: Restore image
      python_name: napari_restore.plugin.widgets.dock:RestoreImage
    - id: napari-restore.reader
      title: Read DICOM or NIfTI
      python_name: napari_restore.plugin.reading:get_reader
    - id: napari-restore.open_folder
      title: Open DICOM or OME-Zarr folder...
      python_name: napari_restore.plugin.reading:open_directory
    - id: napari-restore.fluorescence
      title: Make fluorescence repeats
      python_name: napari_restore.plugin.samples:create_fluorescence_layers
    - id: napari-restore.ultrasound
      title: Make ultrasound frames
      python_name: napari_restore.plugin.samples:create_ultrasound_layers
    - id: napari-restore.ct
      title: Make CT reconstructions
      python_name: napari_restore.plugin.samples:create_ct_layers
    - id: napari-restore.degraded
      title: Make a degraded image
      python_name: napari_restore.plugin.samples:create_degraded_layers
  widgets:
    - command: napari-restore.repeats
      display_name: Restore repeats
    - command: napari-restore.image
      display_name: Restore image
  menus:
    napari/layers/filter:
      - command: napari-restore.repeats
      - command: napari-restore.image
    napari/file/io_utilities:
      - command: napari-restore.open_folder
  readers:
    # napari's own reader fails on NIfTI and on compressed DICOM. TIFF and PNG are left to it.
    - command: napari-restore.reader
      filename_patterns: ["*.nii", "*.nii.gz", "*.dcm", "*.dicom", "*.ima"]
      accepts_directories: false
  sample_data:
    - key: fluorescence
      display_name: Fluorescence repeats
      command: napari-restore.fluorescence
    - key: ultrasound
      display_name: Ultrasound frames
      command: napari-restore.ultrasound
    - key: ct
      display_name: CT reconstructions
      command: napari-restore.ct
    - key: degraded
      display_name: Degraded image
      command: napari-restore.degraded
