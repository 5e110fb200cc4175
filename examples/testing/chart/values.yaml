image: web:1
