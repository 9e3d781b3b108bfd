launch: {extends: base.yaml}
degree: 5
