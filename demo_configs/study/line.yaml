launch: {extends: base.yaml}
degree: 1
