import urllib3

url = urllib3.util.parse_url("http://localhost:8080/media/list?page=2")
print(url.host, url.port, url.path)
